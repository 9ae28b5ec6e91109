"""Reads a thread's seccomp filters out of the kernel, and works out what they do with a system call."""
import ctypes
import errno
import os
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]
LIBSECCOMP = ctypes.CDLL("libseccomp.so.2")
DETACH, SEIZE, INTERRUPT, GET_FILTER = 17, 0x4206, 0x4207, 0x420c
ANY_THREAD = 0x40000000
ALLOW, LOG, ERRNO = 0x7fff0000, 0x7ffc0000, 0x00050000
INSTRUCTION = struct.Struct("HBBI")
LOAD, AND, JUMP, RETURN = 0x20, 0x54, 0x05, 0x06
CONDITIONS = {0x15: int.__eq__, 0x25: int.__gt__, 0x35: int.__ge__, 0x45: int.__and__}


def read_filters(thread):
    """Stops the thread for a moment. Raises ProcessLookupError if it has ended."""
    if LIBC.ptrace(SEIZE, thread, None, None) < 0 or LIBC.ptrace(INTERRUPT, thread, None, None) < 0:
        raise OSError(ctypes.get_errno(), "cannot trace")
    status = os.waitpid(thread, ANY_THREAD)[1]
    if not os.WIFSTOPPED(status):
        raise ProcessLookupError(thread)
    try:
        programs, room = [], ctypes.create_string_buffer(4096 * INSTRUCTION.size)
        while (length := LIBC.ptrace(GET_FILTER, thread, len(programs), room)) > 0:
            programs.append(list(INSTRUCTION.iter_unpack(room.raw[:length * INSTRUCTION.size])))
        assert ctypes.get_errno() in (errno.ENOENT, errno.EINVAL), os.strerror(ctypes.get_errno())
        return programs
    finally:
        LIBC.ptrace(DETACH, thread, None, 0 if status >> 16 else os.WSTOPSIG(status))


def interpret(program, data):
    value = at = 0
    while True:
        code, if_true, if_false, constant = program[at]
        at += 1
        if code == RETURN:
            return constant
        if code == LOAD:
            (value,) = struct.unpack_from("I", data, constant)
        elif code == AND:
            value &= constant
        elif code == JUMP:
            at += constant
        else:
            at += if_true if CONDITIONS[code](value, constant) else if_false


def verdict(programs, call, *arguments):
    """"allowed", "fails" or "kills": the strictest answer of any filter."""
    number = LIBSECCOMP.seccomp_syscall_resolve_name(call.encode())
    assert number >= 0, f"no system call is named {call}"
    data = struct.pack("iiQ6Q", number, LIBSECCOMP.seccomp_arch_native(), 0, *(*arguments, *[0] * 6)[:6])
    actions = {interpret(program, data) & 0xffff0000 for program in programs} - {ALLOW, LOG}
    return "kills" if actions - {ERRNO} else "fails" if actions else "allowed"
