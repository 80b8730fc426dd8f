"""Runs IR text on the simulator."""

import pytest

import tex


def kernel_text(signature, blocks, threads, body, **zeroed):
    """IR for one kernel named `stage`, whose body starts on line 5 unless something is `zeroed`.

    That gives the lengths of int32 workspaces which are cleared before the kernel.
    """
    clearing = (
        f"{allocation(name, 'int32', n, 'global')}\nfor (i, 0, {n}) {{\n{name}[i] = 0\n}}"
        for name, n in zeroed.items()
    )
    return "\n".join(
        (
            f"// func f{signature}",
            *clearing,
            "produce stage {",
            f"// attr [iter_var(blockIdx.x, , blockIdx.x)] thread_extent = {blocks}",
            f"// attr [iter_var(threadIdx.x, , threadIdx.x)] thread_extent = {threads}",
            body.strip().replace("BLOCK", "blockIdx.x").replace("THREAD", "threadIdx.x"),
            "}\n",
        )
    )


def allocation(name, dtype, count, scope):
    return f'// attr [{name}] storage_scope = "{scope}"\nallocate {name}[{dtype} * {count}]'


def simulated(text, *inputs, **named):
    return tex.build(tex.parse_ir(text), target="sim")(*inputs, **named)


def findings_of(text, *inputs, **named):
    with pytest.raises(tex.KernelFault) as raised:
        simulated(text, *inputs, **named)
    return raised.value.findings


def kinds_of(text, *inputs, **named):
    return [finding.kind for finding in findings_of(text, *inputs, **named)]
