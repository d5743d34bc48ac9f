# biaszoo run mnist-paper-rate
# The paper's 91,000 models, at the learning rate that it states. For a GPU; takes 10 GB of disk.
name: mnist-paper-rate
data: {source: mnist}
model: mnist-cnn
training: {images: 10000, epochs: 10, batch_size: 32, learning_rate: 0.01}
population:
  severities: {I: 0.99, II: 0.90, III: 0.80, IV: 0.60}
  models: {train: 5000, test: 2000}
evaluation:
  blocks: [symmetric, dxd+max, dxd+conv]
  studies:
    thresholds: true
    neighbours: [2, 5, 10, 20, 50, 100]
    sample_size: {images: [100, 1000], draws: 100, models: 3}
    out_of_domain: samples
    learning_curve: [10, 50, 200, 1000, 5000]
    transfer: true
