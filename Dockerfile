FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/stallscope && /opt/stallscope/bin/pip install --no-cache-dir -c /src/constraints.txt /src

FROM python:3.11-slim
COPY --from=build /opt/stallscope /opt/stallscope
RUN useradd --uid 10001 --create-home stallscope && install -d -o stallscope -m 700 /data
ENV PATH=/opt/stallscope/bin:$PATH XDG_DATA_HOME=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8050
# Without the token, a healthy server answers 401.
HEALTHCHECK --start-period=20s CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8050, timeout=5); c.request('GET', '/'); sys.exit(c.getresponse().status != 401)"]
ENTRYPOINT ["stallscope"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8050"]
