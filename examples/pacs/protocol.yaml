# girm run --plugin algorithm.py        (needs `pip install timm`)
# The first run downloads ResNet-18 and computes its features of all 9,991 images, once. Every arm then trains
# a head of the same shape on them.
version: 1
title: A DomainBed-style algorithm against ERM and CORAL on PACS

hypotheses:
  Smoothing:
    arms: [smoothed]
    baseline: [erm, coral, constant]
    strategy: training-domain
    outcome: {metric: accuracy, over: unseen, aggregate: mean}
    pool: splits                  # the average over the four held-out domains

profiles:
  main:
    seed: 1
    experiments:
      pacs:
        data: {name: pacs, test: each, features: timm/resnet18.a1_in1k}
        network: {name: mlp, depth: 1, width: 128}
        arms: [erm, coral, smoothed]
        replicates: 10
        trials: 1
        evaluation: {checkpoints: 2}
        skip: [probe]
        search: {lr: 1e-3, weight_decay: 1e-4, batch_size: 32, steps: 500}
