# The study in stores.zip. It spells out every field that girm 0.1 documents.
version: 1
title: A study of girm 0.1
hypotheses:
  H1: {question: Does G-IRM beat IRM?, test: paired, baseline: A1, strategy: S1}
  H1p: {test: paired, baseline: erm, strategy: S3a, outcome: accuracy}
  H1pp: {test: concordance, strategy: S1}
analysis:
  {alpha: 0.05, margin_points: 2, margin_tau: 0.1, min_replicates: 10, min_mechanisms: 6, guard_points: 5,
   quantile: 0.25, enforced_ratio: 0.5, spurious_ratio: 1}
interpretations: [α stays at zero.]
defaults:
  replicates: 2
  trials: 2
  network: {name: mlp, depth: 1, width: 8, activation: relu}
  search:
    penalty_weight: {log_uniform: [1e0, 1e2]}
    lr: {choice: [0.01, 0.03]}
    weight_decay: 1e-4
    warmup_fraction: {uniform: [0.2, 0.6]}
    batch_size: {powers_of_two: [16, 16]}
    steps: 12
  training:
    {optimizer: adam, betas: [0.9, 0.999], momentum: 0, precision: float32, estimator: squared, warmup: step,
     initial_penalty_weight: 0, reset_optimizer: true, rescale: true}
  evaluation: {max_samples: 100, penalty_samples: 100, probe_samples: 12, curve_points: 2, curve_samples: 16, curve_weights: 1}
  adaptation: {samples: 16, steps: 2, learning_rates: [0.01], validation_samples: 16, joint: true}
  probes: {samples: 12, folds: 2}
experiments:
  teacher:
    data: {name: teacher_anticausal, train: [0.95, 0.8], test: [0.1], samples: 120}
    arms: [erm, oracle, A1, A2, A3-in]
profiles:
  old:
    description: Generated data, a table and a plugin.
    seed: 7
    deviations: [Everything is tiny.]
    hypotheses:
      Mine: {test: paired, arms: [mean-match], baseline: erm, strategy: S2, outcome: risk, confirmatory: false}
    analysis: {min_replicates: 4, min_mechanisms: 3}
    defaults: {role: confirmatory}
    experiments:
      teacher: {replicates: 4}
      visits:
        extends: teacher
        role: secondary
        data: {name: table, path: visits.csv, train: [a, b], test: [c]}
        arms: [erm]
        extra_arms:
          - {name: tuned, method: erm-tuned, search: {environment_weight: {log_uniform: [0.1, 10]}}, role: baseline}
          - {method: mri-alm, search: {multiplier_rate: 1}, training: {clip_norm: 1}}
      cues:
        role: secondary
        data: {name: two-cues, samples: 120}
        network: {name: normed-mlp, width: 8}
        arms: [erm, {method: mean-match, options: {scale: 2}}, {mechanism: A1+shift@last}]
