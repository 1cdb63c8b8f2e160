"""Video generation with Pyramid Attention Broadcast and calibrated reuse."""

from lambent.video.caching import Report
from lambent.video.jobs import calibrate, generate
from lambent.video.pipelines import accelerate, report, restore

__all__ = ["Report", "accelerate", "calibrate", "generate", "report", "restore"]
