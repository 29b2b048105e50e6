"""HGCL with the paper's Ciao settings and full ranking, on Gowalla New York: friends, and no item relation.

make exp NAME=hgcl_gowalla_nyc
"""

from hgcl_gowalla_nyc_plus import data

import hgrec_jax as hg

config = {
    "data": data,
    "model": hg.models.HGCL.paper(),
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_gowalla_nyc"))
