"""`sinks.open`."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

from shardstore import Database, Entity, InputError, Store
from shardstore._model.entities.layout import layouts_of
from shardstore.sinks._names import checked_prefix
from shardstore.sinks._preparing import Wanted
from shardstore.sinks._sink import Sink, running
from shardstore.sinks._tables import SqlTables
from shardstore.sinks._urls import connection_to


def open(
    url: str,
    db: Database,
    *,
    stores: Iterable[Store[Any] | str] | None = None,
    keep_closed: bool = False,
    entities: Iterable[Entity] = (),
    prefix: str = "",
) -> AbstractAsyncContextManager[Sink]:
    """Keep SQL tables of `db`, for the length of an `async with`.

        async with sinks.open("sqlite:///out.db", db, entities=pipeline.entities) as sink:
            await pipeline.run(db, source, on_event=sink.apply)

    `url` is `sqlite:///relative.db`, `sqlite:////absolute.db` or `postgresql://user:password@host/database`.
    `db` is embedded, or a client of a node. `prefix` starts the name of every table.

    Each of `entities` gets a table, and so does each of `stores`, given as themselves or by name. By default
    those are all stores; with entities, only the ones that have a table already. With `keep_closed`, a
    store's table keeps the rows of a closed window after the store has freed them.

    Entering brings the tables up to the database's head: by the events after their position or, if they
    are new, outdated or of another database, from a view. Leaving writes nothing more.

    Raises `InputError` for a wrong argument or a refused login, `StateError` if the target holds tables
    that are in the way, and `UnavailableError` if it cannot be reached. No error shows a password.
    """
    connection = connection_to(url, checked_prefix(prefix))
    del url  # Some tracebacks show local variables.
    if not isinstance(db, Database):
        raise InputError(
            f"a sink needs an open database, not a {type(db).__name__}. Use `async with ... as db`."
        )
    if not isinstance(keep_closed, bool):
        raise InputError(f"keep_closed must be True or False, not a {type(keep_closed).__name__}.")
    layouts = layouts_of(entities, db.stores)
    chosen = _chosen(db, stores, bool(layouts))
    optional = [store for store in db.stores if store not in chosen] if layouts else []
    return running(SqlTables(connection, db, Wanted(chosen, optional, layouts, keep_closed, prefix)), db)


def _chosen(db: Database, stores: Any, has_entities: bool) -> list[Store[Any]]:
    if stores is None:
        return [] if has_entities else list(db.stores)
    named = list(stores) if isinstance(stores, Iterable) and not isinstance(stores, str) else [stores]
    if not (named or has_entities):
        raise InputError("a sink's list of stores is empty. Name at least one, or pass None for all.")
    for store in named:
        db[store]  # refuses an unknown store, and lists the known ones
    names = {store if isinstance(store, str) else store.name for store in named}
    return [store for store in db.stores if store.name in names]
