"""DHCN with the paper's equations and our training, on Yoochoose 1/64.

make exp NAME=dhcn_yoochoose_tuned [DATA=PATH]
"""

from dhcn_yoochoose_plus import data

import hgrec_jax as hg

config = {
    "data": data,
    "model": hg.models.DHCN.tuned(),
    "metrics": ["hit@10", "mrr@10", "hit@20", "mrr@20"],
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/dhcn_yoochoose_tuned"))
