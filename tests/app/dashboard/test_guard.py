import pytest

ROUTES = [
    ("GET", "/"),
    ("GET", "/runs/any/logs"),
    ("GET", "/_dash-layout"),
    ("GET", "/_assets/navigation.js"),
    ("POST", "/_dash-update-component"),
    ("POST", "/_api/uploads"),
    ("PUT", "/_api/uploads/any/0"),
    ("DELETE", "/_api/runs"),
    ("GET", "/unknown"),
]


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%C3%A9"])
def test_nothing_is_served_without_the_token(stranger, query):
    assert {stranger.open(path + query, method=method).status_code for method, path in ROUTES} == {401}


def test_the_token_becomes_a_cookie_that_scripts_cannot_read(stranger):
    cookie = stranger.get("/?token=secret").headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "secret" not in cookie
    assert stranger.get("/_dash-layout").status_code == 200


def test_a_header_can_carry_the_token(stranger):
    assert stranger.get("/_dash-layout", headers={"Authorization": "Bearer secret"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://[bad"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://hub.example", "X-Forwarded-Host": "hub.example"}, 200),
        ({"Origin": "https://hub.example", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_only_the_app_itself_may_change_things(client, headers, status):
    assert client.delete("/_api/uploads/any", headers=headers).status_code == status


def test_a_prefix_without_its_slash_gets_one(stranger):
    assert stranger.get("/node/login1/8050?token=secret").location == "./8050/?token=secret"
