table: split-mnist
description: Class-incremental MNIST in five tasks and one pass, in percent. With no memory, 20 is right.
source: >-
  Buzzega et al., "Dark Experience for General Continual Learning: a Strong, Simple Baseline",
  NeurIPS 2020 (arXiv 2004.07211), with the options of its code, aimagelab/mammoth.
setting: incremental_sl
scale: 100
options:
  dataset: mnist
  nb_tasks: 5
  batch_size: 10
  classifier.optimizer: sgd
  classifier.hidden: [100, 100]
  classifier.activation: relu
  replay.share: 0.5
rows:
  - {name: fine-tuning, method: classifier, published: 19.6, options: {classifier.lr: 0.03}}
  - {name: joint, method: classifier, setting: traditional_sl, published: 95.6, options: {classifier.lr: 0.03}}
  - name: online EWC
    method: classifier+ewc
    published: 20.5
    # Our penalty is half the strength times the sum, and the source's is 90 times it.
    options: {classifier.lr: 0.03, ewc.strength: 180, ewc.online: true, ewc.decay: 1}
  - {name: SI, method: classifier+si, published: 19.3, options: {classifier.lr: 0.1, si.strength: 1, si.damping: 0.9}}
  - {name: replay 200, method: classifier+replay, published: 80.4, spread: 1.9, options: {classifier.lr: 0.01, replay.memory: 200}}
  - {name: replay 500, method: classifier+replay, published: 86.1, spread: 1.9, options: {classifier.lr: 0.1, replay.memory: 500}}
  - {name: A-GEM 500, method: classifier+agem, published: 46.7, spread: 5.9, options: {classifier.lr: 0.1, agem.memory: 500, agem.batch: 128}}
  - {name: DER++ 500, method: classifier+der, published: 91.0, spread: 1.5, options: {classifier.lr: 0.03, der.memory: 500, der.alpha: 1, der.beta: 0.5}}
differences:
  - Weights start orthogonal, and in the source by Xavier's rule.
  - A memory takes in its examples after every 32 batches, and is drawn from with replacement.
  - EWC's Fisher information is the expectation over all classes, on 1,024 examples. The source keeps the true class's term alone, on all examples.
  - A-GEM's memory is shared among the tasks so far. The source gives each task a fifth from the start.
  - The source clips each entry of SI's gradient to 1.
  - The source gives no rate for joint training, which here has fine-tuning's.
