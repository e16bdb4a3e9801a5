"""What a name says of a column, where its cells cannot. A name that is not known here is asked about."""

import re
from collections.abc import Sequence

_LABEL = "replicates?|replication|repetition|repeat|rep|seeds?|runs?|trials?|row|index|idx|id|no|nr|#"
_NUMBERED = r"( ?(id|index|idx|name|number|num|no|nr|#|\d+))?"
_PREFIX = r"((params?|config|tags|user attrs|random|rng|data|trial|test|cv|outer|k) ?)*"
_GROUP = "data ?set|task|subject|domain|env|environment"

REPLICATE = re.compile(rf"{_PREFIX}({_LABEL}|folds?|split|{_GROUP}){_NUMBERED}")
GROUP = re.compile(rf"{_PREFIX}({_GROUP}){_NUMBERED}")
MEASURE = re.compile(r"(metric|measure|variable|key|split|subset|phase)( name)?")
ARM = re.compile(r"(.* )?(arm|algo|algorithm|method|model|classifier|approach)s?( name)?")
FOLD = re.compile(r"(.* )?(k?folds?|splits?|cv)( .*|\d.*)?")
PROGRESS = re.compile(r"(.* )?(step|epoch|iter|iteration|checkpoint|round|episode)|(relative|wall) time.*")
SETTING = re.compile(r"(params?|config|hparams?|args) .+")
CHANCE = re.compile(r".*\b(chance|random|constant|majority|dummy|prior|guess\w*|zero ?r|naive|uniform)\b.*")
STATUS = re.compile(r"(.* )?(state|status|exit code|return ?code|finished|completed?|done|failed|converged)")
FAILURE = re.compile(r"(fail|error|crash|kill|prun|time ?out|oom|diverg|cancel|abort|running|stopped)\w*")
SUMMARY = re.compile(
    r"(.* )?(mean|av(era)?ge?|overall|all|median|min(imum)?|max(imum)?|best|worst|sum|total|count|n|std|stdev"
    r"|sd|sem?|deviation|var|variance|rank|win|diff(erence)?|delta|gain|improvement|δ)s?\b.*|\d\d%"
)
# These are never a replicate's or an arm's name, as SD and SE may be.
_NO_SCORE = re.compile(
    r"((grand|overall|weighted|macro|micro|geo\w*) )?(mean|average|avg|median|overall)( (rank|[±+]|n ?=).*)?"
    r"|(.+ )?(std|stdev|wins|p value)|.+ (sd|sem?|ci)|rank|total|count|min|max|\d\d%|#.*|n|(n|num) .+"
    r"|year|lr|epochs|steps|(.+ )?(size|time|params|g?flops)( \w)?"
)
_SHARE = (
    r"acc(uracy|uracies|\d)?|(au)?roc|auc|aupr\w*|m?ap|f1|precision|recall|r2|dice|m?iou|mcc|kappa|ndcg|mrr"
    r"|ssim|top ?\d+|sensitivity|specificity|success|exact match|bleu|rouge\w*"
)
_ERROR = r"err(ors?)?|\w*loss(es)?|risk|regret|r?msl?e|mae|s?mape|nll|ece|brier|fid|[wce]er|perplexity|ppl"
_SHARES = re.compile(rf"(?!.*\b(gap|drop|std|neg)\b)(.*\b({_SHARE})\b.*|((test|val|mean|best|cv) )*score)")
_HIGHER = re.compile(r".*(\b(rewards?|returns?|psnr|throughput|elo)\b|↑).*")
_LOWER = re.compile(rf".*(\b({_ERROR}|latency|(run)?time|seconds|(lower|smaller) (is|the))\b|↓).*")
_METRIC = re.compile(f"{_SHARE}|{_ERROR}")
_SEEN = re.compile(r".*\b(train|training|val|valid|validation)\b.*")
_TEST = re.compile(r".*\btest\b.*")


def _words(name: str) -> list[str]:
    return re.sub(r"[_.:/@()\[\]*-]|(?<=[a-z])(?=[A-Z])", " ", name).casefold().split()


def says(pattern: re.Pattern[str], name: str) -> bool:
    """Whether it matches the whole of a name in plain words: 'params.randomSeed' is 'params random seed'."""
    return not name.isdecimal() and pattern.fullmatch(" ".join(_words(name))) is not None


def intruders(titles: Sequence[str]) -> list[str]:
    """Find the titles of summaries, descriptions, different metrics, and training scores beside a test's."""
    odd = {title for title in titles if says(_NO_SCORE, title)}
    if any(says(_TEST, title) for title in titles):
        odd.update(title for title in titles if says(_SEEN, title))
    metrics = [title for title in titles if says(_METRIC, title)]
    if len(metrics) > 1:
        odd.update(metrics)
    return [title for title in titles if title in odd]


def doubtful_direction(measure: str, arms: Sequence[str], captions: Sequence[str]) -> str | None:
    """Find a name which suggests that higher scores may not be better."""
    named = measure or _shared_ending(arms)
    if named and not (says(_SHARES, named) or says(_HIGHER, named)):
        return named
    candidates = [measure] if measure else [*captions, *arms]
    return next((name for name in candidates if says(_LOWER, name)), None)


def _shared_ending(arms: Sequence[str]) -> str:
    """Return any word that ends every arm's name, as `loss` does in erm_loss and irm_loss."""
    endings = set()
    for arm in arms:
        words = [word for word in _words(arm)[1:] if word not in ("test", "mean")]
        endings.add(words[-1] if words else "")
    ending = endings.pop() if len(endings) == 1 else ""
    return ending if re.match(r"\D{3}", ending) else ""


def may_be_share(measure: str) -> bool:
    """Whether such scores are fractions or percentages, if they lie in that range."""
    return not measure or (says(_SHARES, measure) and not says(_LOWER, measure))
