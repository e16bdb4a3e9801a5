# Written after the verdicts were known. None of this is in the frozen protocol, and none changes a record or a verdict.
- headline: true
  text: >-
    No richer mechanism was shown to beat IRM. On PACS with a planted tint, a task that we added, three of them beat
    ERM, and IRM's mean was as high. Better adapters were not shown to make better penalties. The networks are small and the runs short.
- headline: true
  hypothesis: H1
  text: >-
    All six richer mechanisms lose to IRM on Colored MNIST. With little label noise the best ties with IRM, but neither
    gains a point on ERM, where V-REx gains 7. On tinted PACS, A2 leads by an amount that is too uncertain to count, and it loses by 47
    points on Colored MNIST. IRM here is A1, which adapts the whole last layer; the usual IRMv1 only rescales the output.
    A name with @last acts on the last hidden layer alone.
- headline: true
  hypothesis: H1p
  text: >-
    A gain over ERM is shown on tinted PACS only. On Colored MNIST the best mechanism stays below a constant prediction.
    S3a keeps the trials with the lowest penalty, and takes the most accurate of those. S2 goes by accuracy alone.
- hypothesis: H1p
  experiment: pacs-tinted
  text: >-
    IRM scores as much, 66.4%. S3a costs ERM 5 points, and against ERM chosen by S2 the gain is 6.3 (−2.4 to +12.6).
- headline: true
  hypothesis: H1pp
  text: >-
    The mechanisms differ reliably, both as adapters and as penalties, but the two rankings are not shown to agree. Under
    S3a, which was not the registered selection, they agree more (τ = 0.27).
- text: >-
    The registered deviations say that MNIST is averaged down to 14×14 pixels. The Colored MNISTs keep every second row
    and column instead.
