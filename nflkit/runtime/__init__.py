"""Where and how fast to compute: devices, precision, several processes, and the tricks for speed.

Nothing here changes the mathematics.
"""

from nflkit.runtime.runtime import Runtime as Runtime
