"""The part of probing that the probe kit carries too.

Apart from its annotations, which the kit turns into strings, this code keeps to Python 3.6 and the
standard library.
"""
