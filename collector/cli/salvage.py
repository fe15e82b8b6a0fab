from collector.cli.flags import Given
from collector.cli.tenant_settings import TenantChoice
from collector.pipeline.tenants import TOP, stored_tenants
from collector.storage import repair, schema, store
from collector.storage.damage import damage_before_opening
from collector.storage.salvage import salvage
from collector.storage.settings import DataSettings
from otel_bridge.errors import BridgeError
from otel_bridge.log import logger

SUMMARY = "Save what can be read of a damaged data directory, so that collect or serve can carry on."
SETTINGS = (DataSettings, TenantChoice)


def run(given: Given) -> int:
    # The other commands need not load the local server.
    from collector.local import repair as local_repair
    from collector.local import schema as local_schema
    from collector.local import store as local_store

    # It needs no config: a tenant's folder is enough.
    directory, chosen = given.directory, given.settings(TenantChoice).tenant
    folders = {TOP: directory} | stored_tenants(directory)
    if chosen and chosen not in folders:
        raise BridgeError(f"{directory} has no data of a tenant {chosen!r}")
    databases = [
        *(
            (folders[name] / store.FILE_NAME, schema.MIGRATIONS, repair.repair)
            for name in ([chosen] if chosen else folders)
        ),
        *[(directory / local_store.FILE_NAME, local_schema.MIGRATIONS, local_repair.repair)] * (not chosen),
    ]
    present = [each for each in databases if each[0].exists() or damage_before_opening(each[0])]
    if not present:
        raise BridgeError(f"{directory} is not a data directory: it has no collector.db or records.db")
    for file, migrations, repair_rows in present:
        if salvaged := salvage(file, migrations, repair_rows):
            for loss in salvaged.losses:
                logger.warning("%s: %s", file.relative_to(directory), loss)
            logger.info("%s is rebuilt. The damaged file is kept as %s", file, salvaged.kept_as)
        else:
            logger.info("%s is sound, and is left as it is", file)
    return 0
