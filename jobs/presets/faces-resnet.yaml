# biaszoo run faces-resnet --set data.path=FAIRFACE_FOLDER
# The paper's five ResNets, on fewer images than its 18,000 (54,000). For a GPU.
name: faces-resnet
data:
  source: fairface
  size: 120
  split: {first_half: 0}  # no detector is fitted, so every training image goes to one half
model: face-resnet
training: {images: 6900, epochs: 40, batch_size: 32, learning_rate: 0.001}
population:
  severities: {II: 0.90}
  models: {train: 0, test: 1}
  families:
    - name: unbiased-plus
      shares: {asian: 0.333, african-indian: 0.333, caucasian: 0.333}
      images: 20700
detectors: [output, space, activation]
evaluation:
  studies:
    neighbours: [2, 5, 10, 20, 50, 100]
    sample_size: {images: [100, 1000], draws: 100}
    out_of_domain: samples
