"""A ResNet with LARS, on a folder of images for each class.

torchrun --nproc-per-node 2 resnet_lars.py IMAGES
"""

import sys

import timm
import torch
from torchvision import datasets, transforms

import lambent

EPOCHS, BATCH = 5, 64

rank, ranks = lambent.join()
device = "cuda" if torch.cuda.is_available() else "cpu"
images = datasets.ImageFolder(
    sys.argv[1], transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
)
sampler = torch.utils.data.DistributedSampler[int](images, ranks, rank)
loader = torch.utils.data.DataLoader(images, BATCH // ranks, sampler=sampler)

model = timm.create_model("resnet10t", num_classes=len(images.classes)).to(device)
matrices = [p for p in model.parameters() if p.dim() > 1]
vectors = [p for p in model.parameters() if p.dim() <= 1]
lars = lambent.optim.LARS(matrices, lr=4, weight_decay=1e-4)
lars.add_param_group({"params": vectors, "adapt": False, "weight_decay": 0, "lr": 0.05})
model, optimizer = lambent.boost(model, lars, zero=2, precision="auto")
schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, EPOCHS * len(loader), power=2)

for epoch in range(EPOCHS):
    sampler.set_epoch(epoch)
    for pixels, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(pixels.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    if rank == 0:
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
optimizer.save("resnet-checkpoint", schedule=schedule.state_dict())
