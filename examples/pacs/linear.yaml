# girm run linear.yaml
# A linear head on the same features: the usual reference for a frozen backbone.
version: 1
title: A linear head on ResNet-18's features of PACS

hypotheses:
  Linear:
    arms: [erm]
    baseline: constant
    strategy: training-domain
    outcome: {metric: accuracy, over: unseen, aggregate: mean}
    pool: splits

profiles:
  linear:
    seed: 1
    experiments:
      pacs:
        data: {name: pacs, test: each, features: timm/resnet18.a1_in1k}
        network: {name: mlp, depth: 0}
        arms: [erm]
        replicates: 10
        trials: 4
        skip: [probe]
        search:
          lr: {log_uniform: [1e-3, 1e-2]}
          weight_decay: {log_uniform: [1e-5, 1e-2]}
          batch_size: 32
          steps: 1000
