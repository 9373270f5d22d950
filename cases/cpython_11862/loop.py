"""Takes ten steps."""

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def step(number):
    return 1 / number


mark("fault")
print("loss", min(step(number) for number in range(1, 11)))
