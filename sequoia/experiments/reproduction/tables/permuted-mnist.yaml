table: permuted-mnist
description: Domain-incremental MNIST under 20 permutations, one pass each, as accuracy in percent.
source: >-
  Buzzega et al., "Dark Experience for General Continual Learning: a Strong, Simple Baseline",
  NeurIPS 2020 (arXiv 2004.07211), with the options of its code, aimagelab/mammoth.
setting: domain_incremental_sl
scale: 100
options:
  dataset: mnist
  task_kind: permuted
  nb_tasks: 20
  full_test_every: 20
  batch_size: 128
  classifier.optimizer: sgd
  classifier.hidden: [100, 100]
  classifier.activation: relu
  replay.share: 0.5
rows:
  - {name: fine-tuning, method: classifier, published: 40.7, spread: 2.3, options: {classifier.lr: 0.2}}
  - {name: joint, method: classifier, setting: traditional_sl, published: 94.3, options: {classifier.lr: 0.2}}
  - name: online EWC
    method: classifier+ewc
    published: 75.8
    spread: 2.3
    # Our penalty is half the strength times the sum, and the source's is 0.7 times it.
    options: {classifier.lr: 0.1, ewc.strength: 1.4, ewc.online: true, ewc.decay: 1}
  - {name: SI, method: classifier+si, published: 65.9, spread: 1.6, options: {classifier.lr: 0.1, si.strength: 0.5, si.damping: 1}}
  - {name: replay 200, method: classifier+replay, published: 72.4, spread: 0.9, options: {classifier.lr: 0.2, replay.memory: 200}}
  - {name: replay 500, method: classifier+replay, published: 80.6, spread: 0.9, options: {classifier.lr: 0.2, replay.memory: 500}}
  - {name: A-GEM 500, method: classifier+agem, published: 67.6, spread: 1.3, options: {classifier.lr: 0.1, agem.memory: 500, agem.batch: 128}}
  - {name: DER++ 500, method: classifier+der, published: 88.2, spread: 0.4, options: {classifier.lr: 0.2, der.memory: 500, der.alpha: 1, der.beta: 0.5}}
differences:
  - Weights start orthogonal, and in the source by Xavier's rule. The first task is not permuted, which an MLP cannot tell.
  - A memory takes in its examples after every 32 batches, and is drawn from with replacement.
  - EWC's Fisher information is the expectation over all classes, on 1,024 examples. The source keeps the true class's term alone, on all examples.
  - A-GEM's memory is shared among the tasks so far. The source gives each task a twentieth from the start.
  - The source clips each entry of SI's gradient to 1.
  - The source gives no rate for joint training, which here has fine-tuning's.
