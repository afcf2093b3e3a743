from starlette.responses import Response

from backtrail.web import assets
from backtrail.web.visit import Visit


def asset(visit: Visit) -> Response:
    if not assets.is_asset(name := visit.request.path_params["name"]):
        return Response(status_code=404)
    found = assets.asset(name)
    # Pages ask for it by its digest.
    return Response(found.text, media_type=found.media_type, headers={"cache-control": "max-age=31536000"})
