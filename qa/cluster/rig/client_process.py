"""The other end of rig.Client: evaluates what it is sent, with python3-rbd at hand."""

import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import rados
import rbd


def evaluate(code: str, scope: dict[str, Any]) -> Any:
    try:
        compiled = compile(code, "<client>", "eval")
    except SyntaxError:
        compiled = compile(code, "<client>", "exec")
    value = eval(compiled, scope)
    # librbd's iterators cannot be pickled.
    return list(value) if isinstance(value, Iterator) or "Iterator" in str(type(value)) else value


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # librados takes every option from CEPH_ARGS except the user.
    words = os.environ.get("CEPH_ARGS", "").split()
    user = words[words.index("--id") + 1] if "--id" in words else None
    cluster = rados.Rados(rados_id=user, conffile="")
    cluster.conf_parse_env()
    cluster.connect()
    scope = {"rados": rados, "rbd": rbd, "cluster": cluster}
    while True:
        try:
            code, variables = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        scope.update(variables)
        try:
            reply = pickle.dumps((None, evaluate(code, scope)))
        except Exception as error:
            reply = pickle.dumps(((getattr(error, "errno", None), traceback.format_exc()), None))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    main()
