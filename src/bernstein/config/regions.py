"""The regions of the clouds that `required_region: eu` and `required_region: us` stand for."""

import re

from bernstein.text.display import one_line

_AREAS = {
    # London and Zurich are left out, although the clouds name them like the others, because they are outside the EU.
    "eu": """
        eu-central-1 eu-north-1 eu-south-1 eu-south-2 eu-west-1 eu-west-3
        europe-central2 europe-north1 europe-north2 europe-southwest1 europe-west1 europe-west3 europe-west4
        europe-west8 europe-west9 europe-west10 europe-west12
        francecentral germanywestcentral italynorth northeurope polandcentral spaincentral swedencentral westeurope
    """,
    "us": """
        us-east-1 us-east-2 us-west-1 us-west-2 us-gov us-gov-east-1 us-gov-west-1
        us-central1 us-east1 us-east4 us-east5 us-south1 us-west1 us-west2 us-west3 us-west4
        centralus eastus eastus2 northcentralus southcentralus westcentralus westus westus2 westus3
    """,
}

REGION_NAME = r"[a-z][a-z0-9-]{0,62}"


def regions_in(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names, and the regions of each one that is an area."""
    return tuple(dict.fromkeys(region for name in names for region in (name, *_AREAS.get(name, "").split())))


def check_region_names(written: tuple[str, ...], key: str) -> tuple[str, ...]:
    """Return the names in lower case, or raise `ValueError` if one cannot be a region's."""
    regions = tuple(name.strip().lower() for name in written)
    if wrong := next((name for name in regions if not re.fullmatch(REGION_NAME, name)), None):
        raise ValueError(f'{key}: "{one_line(wrong)}" is not a region. Write one like eu or us-east-1.')
    return regions
