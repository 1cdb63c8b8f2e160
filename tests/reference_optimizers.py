"""LAMB and LARS as the papers write them, in float64, each for one tensor."""

import torch


class Lamb:
    def __init__(
        self,
        betas=(0.9, 0.999),
        eps=1e-6,
        weight_decay=0.01,
        adapt=True,
        bias_correction=True,
        grad_averaging=True,
        decoupled_decay=True,
        min_trust=0.0,
        max_trust=float("inf"),
    ):
        self.__dict__.update(locals())
        self.m = self.v = self.t = 0

    def step(self, w, g, lr):
        (b1, b2), w, g = self.betas, w.double(), g.double()
        if not self.decoupled_decay:
            g = g + self.weight_decay * w
        self.t += 1
        self.m = b1 * self.m + (1 - b1 if self.grad_averaging else 1) * g
        self.v = b2 * self.v + (1 - b2) * g * g
        c1, c2 = (1 - b1**self.t, 1 - b2**self.t) if self.bias_correction else (1, 1)
        u = (self.m / c1) / (torch.sqrt(self.v / c2) + self.eps)
        if self.decoupled_decay:
            u = u + self.weight_decay * w
        r = 1
        if self.adapt and w.norm() > 0 and u.norm() > 0:
            r = min(max(w.norm() / u.norm(), self.min_trust), self.max_trust)
        return w - lr * r * u


class Lars:
    def __init__(
        self,
        momentum=0.9,
        weight_decay=0.0,
        trust_coefficient=0.001,
        eps=0.0,
        adapt=True,
        nesterov=False,
        lr_in_momentum=True,
        decay_in_norm=False,
    ):
        self.__dict__.update(locals())
        self.b = 0

    def step(self, w, g, lr):
        w, g = w.double(), g.double()
        d = g + self.weight_decay * w
        r = 1
        if self.adapt and w.norm() > 0 and (d if self.decay_in_norm else g).norm() > 0:
            below = d.norm() if self.decay_in_norm else g.norm() + self.weight_decay * w.norm()
            r = self.trust_coefficient * w.norm() / (below + self.eps)
        inner, outer = (lr, 1) if self.lr_in_momentum else (1, lr)
        self.b = self.momentum * self.b + inner * r * d
        return w - outer * (inner * r * d + self.momentum * self.b if self.nesterov else self.b)


def as_optimizer(rule, **defaults):
    """A torch Optimizer class that applies the rule to each parameter."""

    class Reference(torch.optim.Optimizer):
        def __init__(self, params, **settings):
            super().__init__(params, defaults | settings)
            self.rules, self.names = {}, (defaults | settings).keys() - {"lr"}

        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                settings = {name: group[name] for name in self.names}
                for p in (p for p in group["params"] if p.grad is not None):
                    p.copy_(self.rules.setdefault(p, rule(**settings)).step(p, p.grad, group["lr"]))

    return Reference
