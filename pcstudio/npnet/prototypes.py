"""Reducing a bank to a budget of prototypes: the k-means centres of each class."""

import torch
from torch import Tensor

from pcstudio.npnet.bank_head import Apart
from pcstudio.npnet.kernel_head import spread_over_classes
from pcstudio.npnet.space import nearest, squared_distances
from pcstudio.progress import progress


def clustered(rows: Tensor, labels: Tensor, budget: int, seed: int) -> Tensor:
    """The cluster of each row: at most `budget` clusters, numbered from 0, each within one class."""
    from sklearn.cluster import KMeans

    shares = torch.bincount(labels.cpu()[spread_over_classes(labels, budget, seed)]).tolist()
    clusters, used = torch.empty_like(labels), 0
    with progress("Clustering the bank", len(shares)) as advance:
        for label, share in enumerate(shares):
            distinct, inverse, repeats = (
                rows[labels == label].cpu().unique(dim=0, return_inverse=True, return_counts=True)
            )
            means = KMeans(min(share, len(distinct)), n_init=1, random_state=seed)
            found = torch.from_numpy(means.fit_predict(distinct.numpy(), sample_weight=repeats.numpy()))
            kept, found = found.unique(return_inverse=True)
            clusters[labels == label] = used + found[inverse].to(labels.device)
            used += len(kept)
            advance(1)
    return clusters


def centres(rows: Tensor, clusters: Tensor) -> tuple[Tensor, Tensor]:
    """Each cluster's mean, and the member that lies nearest to it."""
    means, typical = [], []
    for members in clusters.argsort(stable=True).split(torch.bincount(clusters).tolist()):
        means.append(rows[members].mean(0, keepdim=True))
        typical.append(members[nearest(means[-1], rows[members], 1)[0][0]])
    return torch.cat(means), torch.cat(typical)


def leaving_out(rows: Tensor, groups: Tensor, means: Tensor, clusters: Tensor) -> Apart:
    """The distances from training rows to the prototypes, as if each row's group had not been averaged in."""
    sizes = torch.bincount(clusters).float()

    def apart(part: slice) -> Tensor:
        squared, own = squared_distances(rows[part], means), clusters[part, None]
        # Without the row itself, its cluster's mean lies n/(n − 1) times as far away.
        size = sizes[own]
        squared.scatter_(1, own, torch.where(size > 1, squared.gather(1, own) * (size / (size - 1)) ** 2, torch.inf))
        mates = torch.zeros_like(squared).index_add_(1, clusters, (groups[part, None] == groups).float())
        return squared.masked_fill_(mates.scatter_add_(1, own, -torch.ones_like(size)) > 0, torch.inf)

    return apart
