"""Starts Foundry's anvil on loopback, and sends it reads, calls and transfers for 8 seconds, or as many as given."""

import http.client
import json
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import List

HOST = "127.0.0.1"
SECONDS = int(sys.argv[1]) if sys.argv[1:] else 8
# The first of the accounts that anvil makes.
ACCOUNT = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
# EVM code that counts down from 4,096.
COUNT_DOWN = "0x6110005b6001900380600357"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port: int = probe.getsockname()[1]
        return port


def call(client: http.client.HTTPConnection, method: str, parameters: List[object]) -> None:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters})
    client.request("POST", "/", body, {"Content-Type": "application/json"})
    client.getresponse().read()


def send_load(port: int) -> None:
    client = http.client.HTTPConnection(HOST, port, timeout=20)
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        for _ in range(4):
            call(client, "eth_getBalance", [ACCOUNT, "latest"])
            call(client, "eth_getBlockByNumber", ["latest", True])
        call(client, "eth_call", [{"from": ACCOUNT, "data": COUNT_DOWN}, "latest"])
        call(client, "eth_sendTransaction", [{"from": ACCOUNT, "to": ACCOUNT, "value": "0x1"}])


def main() -> None:
    Path("/proc/self/comm").write_text("load-client")
    port = free_port()
    node = subprocess.Popen(["anvil", "--host", HOST, "--port", str(port), "--quiet", "--block-time", "1"])
    try:
        time.sleep(2)
        send_load(port)
    finally:
        node.kill()
        node.wait()


main()
