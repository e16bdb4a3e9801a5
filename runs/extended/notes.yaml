# Noted after the verdicts were known. None of this is in the frozen protocol, and none changes a record or a verdict.
- headline: true
  text: >-
    Where a spurious colour misleads ERM, the paper's richer mechanisms lose to IRM. On Rotated MNIST and PACS, the best of
    them is within 2 points of IRM and of ERM. The networks are small.
- hypothesis: H1pp
  text: >-
    There was little to rank. Of the 384 selections, 257 chose no penalty at all, and three of the 32 mechanisms are
    clearly above ERM.
- text: >-
    The three new forms are the best of those tried on the pilot's seeds, none of which beat IRMv1. The manual's page
    docs/study.md lists them all. Those runs were not stored.
- text: >-
    A provisional report, with means but no tests, was read once three quarters of the runs were in. The lock names an AMD
    EPYC, on which it was written; every record was made on a Xeon.
