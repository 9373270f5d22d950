"""A batcher task waits for four requests, and the main task awaits the reply to the only three."""

import asyncio


async def collect_batch(requests):
    return [await requests.get() for _ in range(4)]


async def serve_requests():
    requests = asyncio.Queue()
    batcher = asyncio.create_task(collect_batch(requests), name="batcher")
    for step in range(3):
        await requests.put(step)
        print(f"step {step}", flush=True)
    print(await batcher)


asyncio.run(serve_requests())
