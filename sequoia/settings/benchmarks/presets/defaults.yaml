# These keep their own defaults, which Results call untuned, where a benchmark has not tuned them.
cbp: {}
parseval: {}
trac: {}
c_chain: {}
upgd: {}
weight_clip: {}
