"""Names for the ids that the kernel vouches for. Directory services can be slow, hence threads."""

import asyncio
import grp
import os
import pwd
from contextlib import suppress

from async_lru import alru_cache

from shoal_messages.jobs import User
from shoal_messages.requests import Caller

_FRESH_S = 30


@alru_cache(maxsize=4096, ttl=_FRESH_S)
async def identify(uid: int, gid: int) -> tuple[User, Caller]:
    return await asyncio.to_thread(_identify, uid, gid)


def _identify(uid: int, gid: int) -> tuple[User, Caller]:
    name, gids = str(uid), [gid]
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        name, gids = account.pw_name, [gid, *os.getgrouplist(account.pw_name, account.pw_gid)]
    groups = tuple(dict.fromkeys(map(_group_name, gids)))
    return User(uid, gid, name, groups[0]), Caller(uid, name, groups)


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)


@alru_cache(maxsize=4096, ttl=_FRESH_S)
async def id_of(name: str, *, group: bool = False) -> int:
    """A user's or a group's id, from a name or a number. Raises KeyError."""
    if name.isascii() and name.isdigit() and len(name) <= 10:
        return int(name)
    return await asyncio.to_thread(
        lambda: grp.getgrnam(name).gr_gid if group else pwd.getpwnam(name).pw_uid
    )
