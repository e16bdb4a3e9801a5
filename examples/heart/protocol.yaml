# python prepare.py FOLDER && girm run --plugin boosting.py
version: 1
title: Gradient boosting against an MLP at these hospitals, each held out in turn

hypotheses:
  Boosting:
    arms: [boosting]
    baseline: [mlp, constant]
    strategy: training-domain
    outcome: {metric: auroc, over: unseen, aggregate: mean}
    pool: splits

profiles:
  main:
    seed: 1
    experiments:
      heart:
        data:
          name: table
          path: heart.csv
          label_column: disease
          environment_column: hospital
          domains: [cleveland, hungarian, switzerland, va]
          test: each
          categorical: [cp, restecg, slope, thal]
          impute: median          # from the training splits alone
          stratify: true          # Switzerland has 8 healthy patients, and AUROC needs some in each split
        network: {name: mlp, depth: 1, width: 16}
        arms: [{name: mlp, method: erm-pooled}, boosting]
        replicates: 10
        trials: 3
        search: {lr: {log_uniform: [1e-3, 1e-2]}, weight_decay: 1e-3, batch_size: 32, steps: 100}
