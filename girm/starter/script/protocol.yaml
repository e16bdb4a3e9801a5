# Every choice that can change a result. The first `girm run` freezes it, and the script with it.
version: 1
title: Does V-REx beat ERM at a site that neither has seen?

hypotheses:
  Main: {arms: [vrex], baseline: erm}

profiles:
  main:                                 # one study; names its folders in runs/ and reports/
    seed: 1
    experiments:
      sites:
        script:
          # girm fills in {arm}, {seed}, each hyperparameter, and {out}, which is a fresh folder for the run.
          command: python train.py --method {arm} --seed {seed} --lr {lr} --out {out}
          sources: [train.py]           # your code; an edit is noticed
          inputs: [data.csv]            # your data; so is a change to this
          select: {maximise: val_acc}   # chooses each arm's trial
          outcome: {maximise: test_acc} # what the hypothesis compares; or minimise
          timeout: 600                  # seconds a run
        arms: [erm, vrex]
        replicates: 10                  # each has its own seed; a verdict needs 10
        trials: 3                       # hyperparameter draws, shared by all arms
        search:
          lr: {log_uniform: [0.1, 1]}
