# biaszoo run mnist-small-rate
# 300 of mnist-paper-rate's models and all its studies, in about ten minutes on two cores.
# Results: docs/reproduction.md.
name: mnist-small-rate
data: {source: mnist}
model: mnist-cnn
training: {images: 10000, epochs: 10, batch_size: 32, learning_rate: 0.01}
population:
  severities: {I: 0.99, II: 0.90, III: 0.80, IV: 0.60}
  models: {train: 10, test: 10}
  unbiased: {train: 40, test: 20}
evaluation:
  blocks: [symmetric, dxd+max, dxd+conv]
  studies:
    thresholds: true
    neighbours: [2, 5, 10, 20, 50, 100]
    sample_size: {images: [100, 1000], draws: 100, models: 3}
    out_of_domain: samples
    learning_curve: [5, 10]
    transfer: true
