# girm run --plugin algorithm.py
# Sized for a laptop, so its accuracies are far below published ones. The class brings its own network, so a
# gain may be that network's as much as the smoothing's.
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
        data: {name: pacs, test: each, size: 16, images: 500, augment: false}
        network: {name: convnet, channels: 8, width: 32}
        arms: [erm, coral, smoothed]
        replicates: 10
        trials: 1
        evaluation: {checkpoints: 2}
        probes: {samples: 28, folds: 2}
        search: {lr: 3e-3, weight_decay: 1e-4, batch_size: 16, steps: 100}
