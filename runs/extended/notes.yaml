# Written after the verdicts were known. None of this is in the frozen protocol, and none changes a record or a verdict.
- headline: true
  text: >-
    We found no gain from the paper's richer mechanisms. On Colored MNIST, where a spurious colour misleads ERM, they lose to
    IRM. On Rotated MNIST, and on average over PACS's domains, the best of them is within 2 points of IRM and of ERM; but no
    method gains a point on that average, and the penalties hardly act on Rotated MNIST. Whether better adapters make better penalties
    remains open. The networks are small and the runs short.
- headline: true
  hypothesis: H1
  text: >-
    The richer mechanisms lose to IRM on Colored MNIST, and tie with it elsewhere. The size of the loss is uncertain: 12.7
    points is the largest of our three estimates, beside 4.1 and 6.4.
- hypothesis: H1
  experiment: colored-mnist
  text: >-
    Switching the penalty on earlier halves the gap, to −6.4 (−9.1 to −4.1), in the exploratory profile extended-early.
- headline: true
  hypothesis: H1p
  text: >-
    No useful gain over ERM is shown. On Colored MNIST the best arm is IRM itself, which gains much on ERM but is not shown
    to beat a constant prediction.
- hypothesis: H1p
  experiment: colored-mnist
  text: >-
    The study was registered with Holm's correction, and without the rule that a winner must beat a constant. Under those
    rules this was supported.
- headline: true
  hypothesis: H1pp
  text: >-
    The question is open, because there was nothing to rank. Of the 32 mechanisms, 29 are within a point of ERM, and 257 of
    the 384 selections chose no penalty at all.
- headline: true
  hypothesis: Success
  text: None of the paper's mechanisms is shown to beat the usual scalar penalty, IRMv1.
- hypothesis: Success
  experiment: colored-mnist
  text: >-
    The gap depends on the warm-up. With the penalty switched on earlier, in the exploratory profile extended-early, the
    result is inconclusive: +3.0 (−0.7 to +5.5).
- headline: true
  hypothesis: New
  text: >-
    Our three new forms are not shown to beat IRMv1 either. They were the best of those tried on the pilot's seeds, whose
    runs were not stored.
- experiment: rotated-mnist
  text: >-
    Equivalence was almost built in. No penalty is shown to fall on held-out rows, and 32 of S1's 42 selections for richer
    mechanisms have κ of at most 0.1.
- experiment: pacs
  text: >-
    The ties are of the average over four domains; with sketch held out, A1+A2 gains 2.9 over ERM under S1,
    though A2 gains as much with shuffled environments. No method gains a point on the average, so nothing shows
    that the experiment could have detected a gain. The worst environment is a training domain whenever photo is
    held out, and in a third of the models for art.
- text: >-
    Of the declared deviations, these matter most. λ is calibrated, and not drawn from the paper's range. PACS is frozen
    ResNet-18 features. All ranges were set on the pilot's seeds, so the design is not blind to the arms.
- text: "An undeclared deviation: erm-tuned, which is ERM with tuned environment weights, was not run."
- text: >-
    A provisional report, with means but no tests, was read once three quarters of the runs were in. The lock names an AMD
    EPYC, on which it was written; every record was made on a Xeon.
