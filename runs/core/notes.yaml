# Noted after the verdicts were known. None of this is in the frozen protocol, and none changes a record or a verdict.
- hypothesis: H1
  experiment: rotated-mnist
  text: >-
    This is confounded, as a weak penalty wins. All mechanisms share one range of λ, although their penalties differ
    3,500-fold. A1 does best at its lower end, and only 6.7% of the mechanisms' runs beat ERM in their trial.
- hypothesis: H1pp
  experiment: colored-mnist
  text: >-
    Adapting here mostly flips the colour rule. SDA has ten steps, and nearly all its gain is in the reversed
    environment. Counting IRMv1 as a mechanism turns τ to −0.08.
- experiment: colored-mnist
  text: >-
    The arm oracle is ERM trained on random colours. It is not colour-blind: the runs that S2 selects score 72.2% where
    colour agrees most with the label, and 68.4% where it is reversed. So its penalty does not show what a mechanism makes
    of a colour-blind model.
- text: >-
    The study was registered with Holm's correction over six tests, which had H1″ among them, and without the rule that a
    winner must beat a constant. Under those rules H1′ was supported on Colored MNIST.
- text: "An undeclared deviation: every experiment trains on mini-batches, where the paper uses full batches at small scale."
- text: "An undeclared deviation: of the paper's further baselines only V-REx is run. SIL and DomainBed's other methods are not."
- experiment: rotated-mnist
  text: "An undeclared deviation: @last is the dense hidden layer, and no convolution."
- experiment: rotated-mnist
  text: ERM has not converged in 400 steps. Its accuracy on the unseen rotations is still rising at the last one.
