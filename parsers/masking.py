"""Find and mask secrets in text: values whose name says that they are secret, and tokens of a known shape.

`collect --script` includes this file, so it needs only Python 3.6 and the standard library.
"""

import re
from typing import Iterator, List, Optional, Tuple

MASK = "[secret]"
Span = Tuple[int, int]

# How tokens begin: the prefixes of gitleaks' default rules, and those of NGC, W&B, Groq and others that it lacks.
# Their lengths are not checked, since a line can be cut and vendors change them.
_PREFIXES = (
    r"hf_|api_org_|wandb_v1_|nvapi-|gsk_|xai-|r8_|pplx-|sk-|[sr]k_(?:live|test|prod)_|gh[pousr]_|github_pat_|"
    r"gl(?:pat|ptt|cbt|dt|rt|ft|oas|soat|agent|imt|ffct)-|GR1348941|glc_|glsa_|xox[a-z][-.]|xapp-|AIza|ya29\.|GOCSPX-|"
    r"ABSK|bedrock-api-key-|LTAI|AKCp|cmVmd|dapi|do[opr]_v1_|dckr_pat_|dp\.pt\.|dt0c01\.|npm_|pypi-AgE|rubygems_|"
    r"hv[sb]\.|sha256~|sntry[su]_|SG\.|shp(?:at|ca|pa|ss)_|pnu_|pul-|lin_api_|ntn_|ops_eyJ|PMAK-|HRKU-|fo1_|fm2_|"
    r"pscale_(?:tkn|pw|oauth)_|sgp_|sq0atp-|xkeysib-|AGE-SECRET-KEY-1"
)
# The group is the secret.
_SHAPES = (
    r"((?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{12,})",
    r"(eyJ[A-Za-z0-9_-]{10,2000}\.[A-Za-z0-9_.=-]+)",
    r"://[^/\s:@]{0,200}:([^\s'\"/@][^\s'\"/]{0,300})@",
    r"://[A-Za-z][^/\s:@]{0,200}:([A-Za-z0-9+]*[A-Za-z+][A-Za-z0-9+]*/[A-Za-z0-9+/=]{1,100})@",
    r"://([A-Za-z0-9_-]{20,300})@",
    r"(?:hooks\.slack\.com/[a-z]+|discord(?:app)?\.com/api/webhooks|\.office\.com/webhookb?2?|/bot/v2/hook)/([\w/@-]{8,})",
    r"api\.telegram\.org/bot([0-9]+:[\w-]+)",
    r"\b(?:[Bb]earer|Basic) ([A-Za-z._~+/-]{0,200}(?:[0-9=]|[a-z][A-Z]|[A-Z]{6})[A-Za-z0-9._~+/=-]{6,})",
    r"\b[Bb]earer ([A-Za-z0-9._~+/=-]{16,})",
    r"\b(?:wandb|swanlab)[ '\",.]{1,4}login[ '\",(]{1,4}(?:--[a-z]+[ '\",]{1,4}){0,3}([A-Za-z0-9][\w-]{11,})",
    r"\b(?:sshpass|mysql|(?:docker|podman|registry) login)\b[^\n|;]{0,200}? -p ?([^\s'\"]+)",
    r"\bcurl\b[^\n|;]{0,500}?[ '\"](?:-u|--user)[ ='\",]{1,4}[^\s:'\"]*:([^\s'\"]+)",
    r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)*((?:[A-Za-z0-9+/=]{16,}(?:\s|\\n)*)+[A-Za-z0-9+/=]*)",
)
_WORDS = (
    r"(?i:token(?:[^si]|$)|secret|pass(?:w|phr|code|[^a-z])|pwd|credential|creds|key(?:[^se]|$)|auth(?:oriz|[^a-z])|"
    r"cookie|signature|sig=)"
)
# Text that this does not match holds no secret. It is for polars, in which the shapes would take 20 ms to compile.
SIGNS = f"{_WORDS}|{_PREFIXES}|A(?:KI|SI|BI|CC)A|eyJ|://[^ ]*@|hook|telegram|[Bb]earer |Basic |login|sshpass|mysql|curl"

# Names are compared in lower case, with `_` between their words.
_SAYS_SECRET = (
    r"secrets?(?:_|$)|pass(?:word|wd|phrase|code)|credential|(?:^|_)(?:creds|authorization|cookie)$|_(?:pwd|pass|auth)$|"
    r"(?:api|access|secret|private|account|auth|license|encryption|signing|subscription|master|wandb)_?key(?:_|$)|"
    r"(?:^|_)(?:hf|hub|api|auth|access|refresh|session|bearer)_?token(?:_|$)|token$|^x_.*_signature$"
)
_MAY_BE_SECRET = r"token(?:_|$)|key(?:_[0-9]+)?$|(?:^|_)(?:auth|pass|pwd|sig|signature)$"
_SAYS_OTHERWISE = (
    r"_(?:file|path|dir|url|uri|name|type|len|length|size|count|ids|index|idx|error|exception|stdin|env|provider|py|"
    r"timeout|ttl)$|(?<!access_key)_id$|(?:^|_)no_|"
    r"(?:^|_)(?:pad|padding|[eb]o[sdt]|sos|unk|cls|class|sep|mask|per|max|min|num|n|first|last|next|new|start|end|stop|"
    r"special|added|image|img|video|audio|blank|placeholder|prefix|dist|reg|delimiter)_token|"
    r"(?:^|_)(?:first|second|last|forward|backward|single|multi|one|two|eval|train|grad|graph|custom)_pass$|"
    r"(?:^|_)(?:cache|sort|primary|public|partition|metric|monitor|label|text|input|output|store|dispatch)_key$"
)
_QUOTE = r"\\{0,3}['\"]"
_SEPARATOR = (
    rf"(?P<closed>{_QUOTE})?[\]>]?(?:(?P<assigned>,?\s{{0,40}}(?:{_QUOTE})?value(?:{_QUOTE})?[ \t]*[=:]|"
    r"[ \t]{0,80}(?:=>|:=|=(?!=)|%3[Dd]|\.{3,} |[|│]))|(?P<colon>[ \t]{0,80}:(?!:)(?:\n[ \t]+(?=\S+(?:\n|$)))?)|"
    rf"(?P<comma>,(?=\s{{0,40}}b?{_QUOTE})\s*)|(?<=>)|(?: is| was| provided:)?[ \t])[ \t]{{0,80}}"
    rf"(?:(?:Secret\w*\(|\[)?(?:[bru]?(?P<quote>{_QUOTE})))?(?:(?i:bearer|basic|token) )?"
)
_UNQUOTED = r"(?:(?![,;&][\w.-]{1,60}=|</|\\n|\\['\"]|['\"](?!\w))[^\s…]){1,4000}"
_NO_VALUE = (
    r"(?i)(?:none|null|nil|true|false|yes|no|unset|not|required|missing|str|\W*|<.*>?|\[(?:secret|redacted|masked).*|"
    r"\$[{(]?[A-Z_]+[})]?|\{\w*\}?|--.*)$"
)
_CODE = r"(?:self|args|opts?|cfg|config|settings|os|\w+_args)\.[\w.]+(?:$|[(\[])|[A-Za-z_.]+[(\[](?:$|\w*[)\],])"
_NUMBER = r"[-+]?(?:[0-9]{1,7}|[0-9]*\.[0-9]+(?:e[-+]?[0-9]+)?)[a-z%/]{0,4}$"


def masked(text: str, whole: Optional[str] = None) -> str:
    """The text with each secret replaced. If it was cut out of a `whole`, the secret's name may be only there."""
    spans = secrets_in(text)
    inner = text.strip("…")
    if whole and whole != text and inner in whole:
        shift = whole.index(inner) - text.index(inner)
        moved = ((max(start - shift, 0), min(end - shift, len(text))) for start, end in secrets_in(whole))
        spans += [(start, end) for start, end in moved if start < end]
    return _replaced(text, spans)


def _replaced(text: str, spans: List[Span]) -> str:
    """The text with a mask for each span. Line breaks stay, so that lines keep their numbers."""
    parts, reached = [], 0
    for start, end in sorted(spans):
        if start >= reached:
            parts += [text[reached:start], re.sub("[^\n]+", MASK, text[start:end])]
        else:
            parts.append("\n" * text.count("\n", reached, end))
        reached = max(reached, end)
    return "".join(parts) + text[reached:]


def secrets_in(text: str) -> List[Span]:
    spans = [found.span(1) for shape in _SHAPES for found in re.finditer(shape, text)]
    for found in re.finditer(rf"(?:(?<![A-Za-z0-9_])|(?<=\\n)|(?<=%3D))({_PREFIXES})([\w.+/=-]{{8,}})", text):
        if _looks_random(re.split("[./=]", found.group(2))[0]) or re.match(r"xox|xapp|ya29|AIza", found.group(1)):
            spans.append(found.span())
    return spans + list(_named_values(text))


def _looks_random(value: str) -> bool:
    """Whether it has a long run of letters and digits that is no word, as `Embedding128` or `bfloat16` is."""
    runs = re.findall("[A-Za-z0-9]{10,}", value)
    return any(len(run) >= 30 or not re.fullmatch(r"(?:[A-Z]?[a-z]{2,})+[0-9]{0,3}|[A-Z]+|[0-9]+", run) for run in runs)


def _named_values(text: str) -> Iterator[Span]:
    reached = 0
    for word in re.finditer(_WORDS, text):
        if word.start() < reached:
            continue
        before, after = text[max(0, word.start() - 80) : word.start()], text[word.start() : word.start() + 80]
        start = word.start() - len(re.split(r"[^\w.-]", before)[-1])
        reached = word.start() + len(re.split(r"[^\w-]", after)[0])
        span = _value_of(text, start, reached)
        if span:
            reached = span[1]
            yield span


def _value_of(text: str, start: int, end: int) -> Optional[Span]:
    """Where the secret is that follows the name `text[start:end]`, if one does."""
    name, lead = text[start:end], text[max(0, start - 12) : start]
    words = "_".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", name)).lower()
    words = f"api_{words}" if re.search(r"(?i)\b(?:api|access|secret) $", lead) else words
    says_so = bool(re.search(_SAYS_SECRET, words) or re.search("[A-Z]_KEY$|^Pwd$", name))
    between = re.compile(_SEPARATOR).match(text, end)
    if not between or re.search(_SAYS_OTHERWISE, words) or not (says_so or re.search(_MAY_BE_SECRET, words)):
        return None
    quote = re.escape(between.group("quote") or "")
    form = rf"(?:(?!{quote})(?:\\.|[^\n…])){{1,4000}}" if quote else "[^\n'\"]+" if words == "cookie" else _UNQUOTED
    found = re.compile(form).match(text, between.end())
    value = "" if not found else found.group() if quote else found.group().rstrip(".,;:)]}>")
    if re.match(_NO_VALUE, value) or (not quote and (re.match(_CODE, value) or words.endswith(value.lower()))):
        return None
    is_in_a_url = lead.endswith(("?", "&")) and words in ("sig", "signature", "key", "auth")
    is_given = (
        between.group("assigned")
        or name.startswith("-")
        or (lead.endswith("<") and between.group().startswith(">"))
        or (between.group("comma") and re.search(r"\(b?['\"]$", lead))
        or (between.group("colon") and (between.group("closed") or words != "token"))
    )
    if words.endswith("token") and (re.match(_NUMBER, value) or len(value) < 4):
        return None
    is_secret = (is_given and (says_so or is_in_a_url)) or (_looks_random(value) and not re.match(r"[~.]*/", value))
    return (between.end(), between.end() + len(value)) if is_secret else None
