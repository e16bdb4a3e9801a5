"""What a name says of a column, where its cells cannot. A name that is not known here is asked about."""

import re

_SEEN_ONCE = "replicates?|replication|repetition|repeat|rep|seeds?|runs?|trials?|row|index|idx|id|no|nr|#"
_NUMBERED = r"( ?(id|index|idx|name|number|num|no|nr|#|\d+))?"
_PREFIX = r"((params?|config|tags|user attrs|random|rng|data|trial|test|cv|outer|k) ?)*"
_GROUP = "data ?set|task|subject|domain|env|environment"

REPLICATE = re.compile(rf"{_PREFIX}({_SEEN_ONCE}|folds?|split|{_GROUP}){_NUMBERED}")
GROUP = re.compile(rf"{_PREFIX}({_GROUP}){_NUMBERED}")
MEASURE = re.compile(r"(metric|measure|variable|key|split|subset|phase)( name)?")
ARM = re.compile(r"(.* )?(arm|algo|algorithm|method|model|classifier|approach)s?( name)?")
FOLD = re.compile(r"(.* )?(k?folds?|splits?|cv)( .*|\d.*)?")
PROGRESS = re.compile(r"(.* )?(step|epoch|iter|iteration|checkpoint|round|episode)|(relative|wall) time.*")
SETTING = re.compile(r"(params?|config|hparams?|args) .+")
CHANCE = re.compile(r".*\b(chance|random|constant|majority|dummy|prior|guess\w*|zero ?r|naive|uniform)\b.*")
COUNT = re.compile(r"(.* )?(n|epochs?|steps?|iter\w*|batch|size|lr|seeds?|folds?|runs?|trials?)")
STATUS = re.compile(r"(.* )?(state|status|exit code|return ?code|finished|completed?|done|failed|converged)")
FAILURE = re.compile(r"(fail|error|crash|kill|prun|time ?out|oom|diverg|cancel|abort|running|stopped)\w*")
SUMMARY = re.compile(
    r"(.* )?(mean|av(era)?ge?|overall|median|min(imum)?|max(imum)?|best|worst|sum|total|count|n|std|stdev|sd"
    r"|sem?|deviation|var|variance|rank|win|diff(erence)?|delta|gain|improvement|δ)s?\b.*|\d\d%"
)
# These are never a replicate's or an arm's name, as SD and SE may be.
SURELY_SUMMARY = re.compile(
    r"(\w+ )?(mean|average|avg|median|overall|std|stdev)( (rank|[±+]|n ?=).*)?|total|.+ (sd|sem?|ci)"
)


_SHARES = re.compile(
    r"(?!.*\b(gap|drop|std|neg)\b)(.*\b(acc(uracy|uracies|\d)?|(au)?roc|auc|aupr\w*|m?ap|f1|precision|recall|r2|dice|m?iou|mcc"
    r"|kappa|ndcg|mrr|ssim|top ?\d+|sensitivity|specificity|success|exact match|bleu|rouge\w*)\b.*"
    r"|((test|val|valid|validation|mean|best|final|cv) )*score)"
)
_HIGHER = re.compile(r".*\b(rewards?|returns?|psnr|throughput|elo)\b.*")
_LOWER = re.compile(
    r".*\b(err(ors?)?|\w*loss(es)?|risk|regret|r?msl?e|mae|s?mape|nll|ece|brier|crps|fid|[wc]er|perplexity"
    r"|ppl|bpc|bpd|latency|(run)?time|seconds)\b.*"
)


def says(pattern: re.Pattern[str], name: str) -> bool:
    """Whether it matches the whole of a name in plain words: 'params.randomSeed' is 'params random seed'."""
    spaced = re.sub(r"[_.:/@()\[\]*-]|(?<=[a-z])(?=[A-Z])", " ", name)
    return pattern.fullmatch(" ".join(spaced.casefold().split())) is not None


def doubtful_direction(measure: str, others: list[str]) -> str | None:
    """A name by which higher may not be better. `others` need not be the names of a measure."""
    if measure and not (says(_SHARES, measure) or says(_HIGHER, measure)):
        return measure
    return next((name for name in (measure, *others) if says(_LOWER, name)), None)


def may_be_share(measure: str) -> bool:
    """Whether such scores are fractions or percentages, if they lie in that range."""
    return not measure or (says(_SHARES, measure) and not says(_LOWER, measure))
