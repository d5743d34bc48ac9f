# biaszoo run mnist-small
# 1,280 of mnist-paper's models and all its studies, in about half an hour on two cores.
# Results: docs/reproduction.md.
name: mnist-small
data: {source: mnist}
model: mnist-cnn
training: {images: 10000, epochs: 10, batch_size: 32, learning_rate: 0.001}
population:
  severities: {I: 0.99, II: 0.90, III: 0.80}
  models: {train: 25, test: 20}
  unbiased: {train: 200, test: 150}
  families:
    - {name: IV-red, severity: IV, shares: {red: 0.6, green: 0.2, blue: 0.2}, models: &many {train: 100, test: 75}}
    - {name: IV-green, severity: IV, shares: {red: 0.2, green: 0.6, blue: 0.2}, models: *many}
    - {name: IV-blue, severity: IV, shares: {red: 0.2, green: 0.2, blue: 0.6}, models: *many}
evaluation:
  blocks: [symmetric, dxd+max, dxd+conv]
  studies:
    thresholds: true
    neighbours: [2, 5, 10, 20, 50, 100]
    sample_size: {images: [100, 1000], draws: 100, models: 3}
    out_of_domain: samples
    learning_curve: [5, 10, 25, 50, 100]
    transfer: true
