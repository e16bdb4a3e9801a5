# Noted after the verdicts were known. None of this is in the frozen protocol, and none changes a record or a verdict.
- headline: true
  text: >-
    Where a spurious colour misleads ERM, the paper's richer mechanisms lose to IRM. Averaged over PACS's domains,
    where no method gains, the best of them is within 2 points of IRM and of ERM. So it is on Rotated MNIST, where
    the penalties hardly act. The networks are small.
- hypothesis: H1
  experiment: colored-mnist
  text: >-
    An earlier switch halves the gap. In the exploratory profile extended-early it is −6.4 (−9.1 to −4.1).
- hypothesis: Success
  experiment: colored-mnist
  text: >-
    The gap depends on the warm-up. With the penalty switched on earlier, in the exploratory profile extended-early, the
    result is inconclusive: +3.0 (−0.7 to +5.5).
- experiment: rotated-mnist
  text: >-
    Equivalence was almost built in. No penalty is shown to fall on held-out rows, and 32 of S1's 42 selections for richer
    mechanisms have κ of at most 0.1.
- text: >-
    On PACS the worst environment is a training domain whenever photo is held out, and in a third of the models for art.
    The tables by held-out domain show the unseen one alone.
- hypothesis: H1pp
  text: >-
    There was nothing to rank. Of the 384 selections, 257 chose no penalty at all, and 29 of the 32 mechanisms are
    within a point of ERM.
- text: "An undeclared deviation: erm-tuned, which is ERM with tuned environment weights, was not run."
- text: >-
    The three new forms are the best of those tried on the pilot's seeds, none of which beat IRMv1. The manual's page
    docs/study.md lists them all. Those runs were not stored.
- text: >-
    The study was registered with Holm's correction, and without the rule that a winner must beat a constant. Under those
    rules H1′ was supported on Colored MNIST.
- text: >-
    A provisional report, with means but no tests, was read once three quarters of the runs were in. The lock names an AMD
    EPYC, on which it was written; every record was made on a Xeon.
- experiment: colored-mnist
  text: >-
    G-IRM's CKA with ERM is a mean over arms, many of whose selected runs have no penalty. For the two that gain it is
    lower: 0.50 for A1, and 0.62 for A3-all@last.
