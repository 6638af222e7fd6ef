"""A stand-in for one hosted zone of Route 53, written from its API's contract. It serves two records a page."""

from xml.etree.ElementTree import fromstring

from testkit.http import Response

ZONE = "Z123"


def record(identifier, weight, kind="A", name="chat.example.com.", ttl=30):
    value = f"<ResourceRecords><ResourceRecord><Value>{identifier}-address</Value></ResourceRecord></ResourceRecords>"
    fields = {"Name": name, "Type": kind, "SetIdentifier": identifier, "Weight": str(weight), "TTL": str(ttl)}
    return _fields(fromstring(f"<Set>{value}</Set>")) | fields | {"HealthCheckId": f"check-{identifier}"}


class Zone:
    def __init__(self, *records):
        self.records, self.batches, self.polls = list(records), 0, 0
        self.before_change = lambda: None
        self.failing = set()

    def weights(self):
        return [int(one["Weight"]) for one in sorted(self.records, key=_key)]

    def __call__(self, request):
        if "Credential=test/" not in request.headers["Authorization"]:
            return _error(403, "InvalidClientTokenId", "The security token is invalid.")
        if "/change/" in request.path:
            self.polls += 1
            return _change("PENDING" if self.polls % 2 else "INSYNC")
        if "/healthcheck/" in request.path:
            status = "Failure: Connection refused" if request.path.split("/")[-2] in self.failing else "Success: 200"
            seen = _xml({"HealthCheckObservation": _xml({"StatusReport": _xml({"Status": status})})})
            return Response(f"<Response><HealthCheckObservations>{seen}</HealthCheckObservations></Response>")
        if f"/hostedzone/{ZONE}/rrset" not in request.path:
            return _error(404, "NoSuchHostedZone", "No hosted zone found.")
        return self._list(request.query) if request.method == "GET" else self._apply(fromstring(request.body))

    def _list(self, query):
        start = (query["name"], query.get("type", ""), query.get("identifier", ""))
        found = sorted((one for one in self.records if _key(one) >= start), key=_key)
        sets = "".join(f"<ResourceRecordSet>{_xml(one)}</ResourceRecordSet>" for one in found[:2])
        page = {"ResourceRecordSets": sets, "IsTruncated": str(len(found) > 2).lower(), "MaxItems": 2}
        for one in found[2:3]:
            page |= dict(zip(("NextRecordName", "NextRecordType", "NextRecordIdentifier"), _key(one), strict=True))
        return Response(f"<Response>{_xml(page)}</Response>")

    def _apply(self, batch):
        self.before_change()
        records = list(self.records)
        for change in batch.findall(".//{*}Change"):
            given, action = _fields(change.find("{*}ResourceRecordSet")), change.findtext("{*}Action")
            if action == "DELETE" and given in records:
                records.remove(given)
            elif action == "CREATE" and _key(given) not in map(_key, records) and 0 <= int(given["Weight"]) <= 255:
                records.append(given)
            else:
                return _error(400, "InvalidChangeBatch", "The values provided do not match the current values.")
        self.records, self.batches = records, self.batches + 1
        return _change("PENDING")


def _key(one):
    return one["Name"], one["Type"], one["SetIdentifier"]


def _fields(element):
    return {child.tag.rpartition("}")[2]: _xml(_fields(child)) or child.text for child in element}


def _xml(fields):
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


def _change(status):
    info = _xml({"Id": "/change/C1", "Status": status, "SubmittedAt": "2030-01-01T00:00:00Z"})
    return Response(f"<Response><ChangeInfo>{info}</ChangeInfo></Response>")


def _error(status, code, message):
    return Response(f"<ErrorResponse><Error>{_xml({'Code': code, 'Message': message})}</Error></ErrorResponse>", status)
