"""The settings that select one correction in a correctionlib file."""

from configs.documents import Section


class LookupChange(Section):
    """What differs in a lookup for another working point."""

    name: str | None = None
    fixed: dict[str, str] = {}


class LookupSettings(Section):
    """One correction in a correctionlib file."""

    file: str
    name: str
    """The name, or a pattern such as `Summer19UL18_V*` that matches exactly one correction in the file."""
    fixed: dict[str, str] = {}
    """String inputs that are the same for every object."""
    keys: tuple[str, str, str] | None = None
    """The values of the remaining string input: nominal, up and down."""
    pt: tuple[float, float] | None = None
    """The pT range, in GeV, of the objects that it applies to."""
    abs_eta: tuple[float, float] | None = None
    """The |η| range of the objects that it applies to; for electrons and photons, that of the supercluster."""
    by_id: dict[str, LookupChange] = {}
    """The `name` and `fixed` inputs for each working point of the object's ID other than `tight`. Without any, the
    lookup applies to every working point."""
