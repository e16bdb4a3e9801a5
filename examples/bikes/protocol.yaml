# girm run --data FOLDER
# FOLDER holds hour.csv of UCI's Bike Sharing data (Fanaee-T and Gama 2013), packed and named as below.
version: 1
title: Does V-REx predict rentals better than ERM in these seasons, each held out in turn?

hypotheses:
  Rentals:
    arms: [vrex]
    baseline: [erm, constant]
    strategy: training-domain
    outcome: {metric: risk, over: unseen, aggregate: mean}
    pool: splits

profiles:
  main:
    seed: 1
    experiments:
      bikes:
        data:
          name: table
          path: bike_sharing_hour.csv.gz
          task: regression
          label_column: cnt
          environment_column: season
          domains: ["1", "2", "3", "4"]
          test: each
          features: [yr, hr, workingday, weathersit, temp, hum, windspeed]
          categorical: [hr]
        network: {name: mlp, depth: 1, width: 32}
        arms:
          - erm
          - {name: vrex, method: vrex, search: {penalty_weight: {log_uniform: [0.1, 10]}, warmup_fraction: 0.3}}
        replicates: 10
        trials: 2
        search:
          lr: {log_uniform: [3e-3, 2e-2]}
          weight_decay: 1e-4
          batch_size: 64
          steps: 200
