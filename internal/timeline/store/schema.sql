-- Format 1. Times are microseconds since 1970.

-- The one row of facts about the history.
CREATE TABLE history (
  made    INTEGER NOT NULL, -- when the file was
  begins  INTEGER NOT NULL, -- the same, until entries are dropped
  watched INTEGER NOT NULL  -- the latest time at which the recorder is known to have run
) STRICT;

CREATE TABLE gaps (
  since INTEGER PRIMARY KEY,
  until INTEGER NOT NULL,
  why   TEXT NOT NULL
) STRICT;

CREATE TABLE objects (
  id        INTEGER PRIMARY KEY,
  namespace TEXT NOT NULL,
  name      TEXT NOT NULL,
  kind      TEXT NOT NULL COLLATE NOCASE,
  api_group TEXT NOT NULL,
  active    INTEGER NOT NULL DEFAULT 0, -- the time of its latest entry, rounded up to a minute
  UNIQUE (namespace, name, kind, api_group)
) STRICT;
CREATE INDEX objects_by_activity ON objects (active);
CREATE INDEX objects_by_namespace ON objects (namespace, active);

-- Every owner that an object has had. The namespace is the child's.
CREATE TABLE owners (
  name      TEXT NOT NULL,
  kind      TEXT NOT NULL COLLATE NOCASE,
  api_group TEXT NOT NULL,
  namespace TEXT NOT NULL,
  child     INTEGER NOT NULL REFERENCES objects ON DELETE CASCADE,
  PRIMARY KEY (name, kind, api_group, namespace, child)
) STRICT, WITHOUT ROWID;
CREATE INDEX owners_by_child ON owners (child);

CREATE TABLE resources (
  id       INTEGER PRIMARY KEY,
  name     TEXT NOT NULL UNIQUE,
  position TEXT NOT NULL DEFAULT '', -- the resourceVersion from which to watch on
  guards   INTEGER NOT NULL DEFAULT 0 -- whether an entry has named it
) STRICT;

-- What was last seen of each object that exists.
CREATE TABLE states (
  resource INTEGER NOT NULL,
  uid      TEXT NOT NULL,
  object   INTEGER NOT NULL,
  state    BLOB NOT NULL,
  PRIMARY KEY (resource, uid)
) STRICT;
CREATE INDEX states_by_object ON states (object);

-- An entry is shown to those who may read its resource in its namespace.
CREATE TABLE entries (
  id        INTEGER PRIMARY KEY AUTOINCREMENT,
  at        INTEGER NOT NULL,
  recorded  INTEGER NOT NULL,
  object    INTEGER NOT NULL,
  resource  INTEGER NOT NULL,
  namespace TEXT NOT NULL,
  born      INTEGER NOT NULL, -- when the object or the Event that it comes from was made
  tone      INTEGER NOT NULL,
  type      TEXT NOT NULL,
  count     INTEGER NOT NULL,
  unseen    INTEGER NOT NULL,
  reason    TEXT NOT NULL,
  author    TEXT NOT NULL,
  message   TEXT NOT NULL,
  diff      TEXT NOT NULL
) STRICT;
CREATE INDEX entries_by_time ON entries (at);
CREATE INDEX entries_by_namespace ON entries (namespace, at);
CREATE INDEX entries_by_object ON entries (object, at, id, resource, tone);
