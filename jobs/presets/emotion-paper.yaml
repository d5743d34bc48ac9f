# biaszoo run emotion-paper --set data.path=MANIFEST
# arXiv 2501.07885 from labelled faces to its tables III to XI. docs/emotion.md shows how to label
# them, and a smaller run. The paper has 92,221 images; `biaszoo plan` shows how many you have.
name: emotion-paper
data:
  source: manifest
  label: emotion
  group: gender
  size: 128
  split: {first_half: 0}  # no detector is fitted, so every training image goes to one half
model: emotion-cnn
training: {images: 20000, epochs: 10, learning_rate: 0.0001, patience: 5, validation: 0.06}
population:
  pooled: true
  models: {train: 0, test: 1}
detectors: []
mitigation:
  merge: {others: [fear, angry, surprise, disgust]}
