# python prepare.py FOLDER && girm run        (needs `pip install 'girm-study[text]'`)
# The first run downloads the encoder and computes its features of all reviews, once.
version: 1
title: V-REx against ERM on film reviews whose sentiment was reversed by a few edits

hypotheses:
  Revised:
    arms: [vrex]
    baseline: erm
    strategy: training-domain
    outcome: {metric: accuracy, over: unseen}

profiles:
  main:
    seed: 1
    experiments:
      reviews:
        data:
          name: table
          path: reviews.csv
          text_column: review
          features: sentence-transformers/all-MiniLM-L6-v2
          label_column: sentiment
          subject_column: pair    # no revision is tested on whose original was trained on
          train: [short, long]
          test: [revised]
        network: {name: mlp, depth: 1, width: 32}
        arms: [erm, {method: vrex, search: {penalty_weight: {log_uniform: [1, 100]}, warmup_fraction: 0.3}}]
        replicates: 10
        trials: 3
        search: {lr: {log_uniform: [3e-4, 3e-3]}, weight_decay: 1e-3, batch_size: 64, steps: 150}
