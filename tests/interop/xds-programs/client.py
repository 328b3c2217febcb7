"""Calls one method again and again, and prints "ok ANSWER" or "failed CODE DETAILS" for each call.

usage: client.py TARGET METHOD
"""

import sys
import time

import grpc

call = grpc.insecure_channel(sys.argv[1]).unary_unary(sys.argv[2])
while True:
    try:
        # The answer is a short string in field 1, so it follows two bytes.
        print("ok", call(b"")[2:].decode(), flush=True)
    except grpc.RpcError as error:
        print("failed", error.code().value[0], repr(error.details()), flush=True)
    time.sleep(0.01)
