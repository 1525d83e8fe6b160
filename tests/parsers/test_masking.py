"""Secrets are told by their names or their shapes. Training logs are full of tokens and keys that are neither."""

import polars as pl
import pytest

from stallscope.parsers.masking import MASK, SIGNS, masked

LABELLED = [
    "HF_TOKEN={}",
    "export MINIO_SECRET_KEY={} && go",
    "AZURE_OPENAI_KEY={}",
    "PGPASSWORD={} psql",
    "DB_PASS={}",
    "SECRET_KEY_BASE={}",
    "MY_SERVICE_TOKEN: {}",
    "password: {}",
    "password = '{}'",
    "train.py --hub_token {} --lr 3",
    "train.py --api-key={}",
    "train.py +logger.wandb.api_key={}",
    "Command '['python', 'train.py', '--password', '{}']' failed",
    '{{"clientSecret": "{}", "a": 1}}',
    '{{\\"access_token\\": \\"{}\\"}}',
    "{{'secret_key': '{}'}}",
    "{{'token': '{}'}}",
    "Namespace(token='{}', lr=3)",
    "Invalid header value token=b'{}'",
    "api_key=SecretStr('{}')",
    "os.environ['WANDB_API_KEY'] = '{}'",
    "[('x-api-key', '{}')]",
    ":passphrase => '{}'",
    "<password>{}</password>",
    "  wandb_api_key ................ {}",
    "│ aws_secret_access_key │ {} │",
    '{{"name": "HF_TOKEN", "value": "{}"}}',
    "- name: HF_TOKEN\n  value: {}",
    "password:\n  {}",
    "AccountName=x;AccountKey={};EndpointSuffix=y",
    "Authorization: Bearer {}",
    "Cookie: {}",
    "https://x.example/o?X-Goog-Signature={}&alt=media",
    "https://x.example/o?sv=1&sig={}",
    "redis://:{}@cache:6379/0",
    "postgresql://ann:{}@db/runs",
    "curl -s -u ann:{} https://x.example",
    "sshpass -p {} ssh node1",
]


@pytest.mark.parametrize("value", ["madeup", "MADEUP0123456789", "m@de-up!2#"])
@pytest.mark.parametrize("form", LABELLED)
def test_a_value_is_masked_by_its_name_in_any_syntax(form, value):
    text = form.format(value)
    assert masked(text) == form.format(MASK)
    assert pl.Series([text]).str.contains(SIGNS).item()


# Put together here, so that no scanner takes this file for a leak.
BODY = "Zq8" * 12


@pytest.mark.parametrize(
    "secret",
    [
        *(prefix + BODY for prefix in ("hf_", "ghp_", "github_pat_", "glpat-", "sk-proj-", "nvapi-", "xoxb-", "AIza")),
        "hf_" + "zq" * 17,
        "AKIA" + "Q7" * 8,
        f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    ],
)
def test_a_token_is_masked_by_its_shape(secret):
    assert masked(f"ValueError: cannot use '{secret}' here") == f"ValueError: cannot use '{MASK}' here"
    assert pl.Series([secret]).str.contains(SIGNS).item()


@pytest.mark.parametrize(
    "form",
    [
        "https://hooks.slack.com/services/T01/B02/{}",
        "git clone https://{}@git.example/a.git",
        "wandb login {}",
        "machine x login ann password {}",
        "the token is {}",
        "key={}",
        "Incorrect API key provided: {}.",
        "-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_random_value_is_masked_by_its_surroundings(form):
    text = masked(form.format(BODY))
    assert ("Zq8" in text, text.count("\n")) == (False, form.count("\n"))
    assert pl.Series([form.format(BODY)]).str.contains(SIGNS).item()


def test_a_quoted_value_is_masked_whole():
    assert masked("--password 'a b, c' --lr 3") == f"--password '{MASK}' --lr 3"


def test_a_part_of_a_line_is_masked_by_what_the_whole_says():
    assert masked("…up-value and more", "password=made-up-value and more") == f"{MASK} and more"


@pytest.mark.parametrize(
    "text",
    [
        "step 5 tokens=4096 token_acc: 0.51 ms_per_token=1.5 time/token: 12ms",
        "pad_token='<pad>', eos_token='</s>', mask_token=[MASK], eos_token_id: 128001",
        "size mismatch for cls_token: copying a param",
        "hub_token=<HUB_TOKEN>, use_auth_token=True, password=None, token=None",
        "KeyError: 'HF_TOKEN'",
        "KeyError: 'n01440764_10026a'",
        "SyntaxError: Unexpected token: comma",
        "columns ['token', 'label']",
        "by key '0', but store->get('0') got error; key: /default_pg/0//cuda//0",
        "sort_key=length cache_key=3f2b8c1e77aa4c1d",
        'login(token=os.environ["HF_TOKEN"], password=args.password, secret=secret)',
        "token_file=/run/secrets/hf PWD=/home/ann",
        "in hf_hub_download, from hf_checkpoints/llama2 for task-0123456789abcdef",
        "Permission denied (publickey,password).",
        "commit 3f2b8c1e77aa4c1d9e0fabcdefabcdef01234567 at tcp://node1:29500 by ann@example.org",
        "forward pass: 12 ms, first_pass=forward",
        "--world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19",
        "Basic configuration is done",
    ],
)
def test_what_is_no_secret_stays(text):
    assert masked(text) == text
