"""Small models to train, each with its loss and a fixed set of batches."""

import copy

import torch

nn, F = torch.nn, torch.nn.functional
VOCABULARY, WIDTH, LENGTH = 23, 32, 12


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 5, 2, 2, bias=False),
            nn.BatchNorm2d(8),
            nn.SiLU(),
            nn.MaxPool2d(3, 2, 1),
        )
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.down = nn.Conv2d(8, 16, 3, 2, 1)
        self.head = nn.Linear(16, 5)

    def forward(self, images, labels):
        x = self.stem(images)
        x = self.down(x + self.block(x)).mean((2, 3))
        return F.cross_entropy(self.head(x), labels)

    @staticmethod
    def batch(size=4):
        return torch.randn(size, 3, 16, 16), torch.randint(5, (size,))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)])
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        heads = self.project(self.norms[0](x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))


class Transformer(nn.Module):
    """Predicts each next token, with its embedding as its last layer."""

    def __init__(self, depth=1):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.2)
        self.blocks = nn.Sequential(*(Block() for _ in range(depth)))

    def forward(self, tokens):
        logits = F.linear(self.blocks(self.embedding(tokens[:, :-1])), self.embedding.weight)
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0)

    @staticmethod
    def batch(size=4, length=LENGTH):
        return ((torch.randint(VOCABULARY, (size, 1)) + 3 * torch.arange(length + 1)) % VOCABULARY,)


class Adapted(nn.Module):
    def __init__(self, layer, rank=4):
        super().__init__()
        self.layer = layer
        self.a = nn.Linear(layer.in_features, rank, bias=False)
        self.b = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x):
        return self.layer(x) + 2 * self.b(self.a(x))


def with_lora():
    model = Transformer().requires_grad_(False)
    for block in model.blocks:
        block.project, block.down = Adapted(block.project), Adapted(block.down)
    return model


MODELS = {"cnn": Convolutional, "transformer": Transformer, "lora": with_lora}


def twins(model):
    return model, copy.deepcopy(model)


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def losses_of(run, optimizer, batches):
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = run(*batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)
