"""The answers of a mock of the Open Data portal, in the layout that cernopendata-client reads."""

import io
import json
import tarfile
import zlib

from configs import documents
from configs.opendata import BUNDLED_DIRECTORY
from workflow.opendata import corrections, luminosity, preparation

ENTRIES = documents.read_document(BUNDLED_DIRECTORY / "datasets.yaml")
XROOTD_URL = "root://127.0.0.1:1/"
# Run 278820 is in period G, and 281613 in H. Run 275000 is not public, and block 9 is not certified.
RECORDED_LUMINOSITIES = {
    (run, block): factor * block for run, factor in ((275000, 5), (278820, 1), (281613, 3)) for block in range(1, 9)
}


def add_record(responses, record_id, contents, *, is_indexed=False, **file_keys):
    """Add a record with the files `contents`, by name. A dataset's files are in two indices."""
    files = []
    for name, content in contents.items():
        path = f"/eos/opendata/cms/{record_id}/{name}"
        responses[path] = content
        checksum = f"adler32:{zlib.adler32(content):08x}"
        files.append({"uri": XROOTD_URL + path, "size": len(content), "checksum": checksum, **file_keys})
    metadata = {"recid": str(record_id), "distribution": {"number_files": len(files)}}
    metadata |= {"_file_indices": [{"files": files[1:]}, {"files": files[:1]}]} if is_indexed else {"files": files}
    responses[f"/api/records/{record_id}"] = json.dumps({"metadata": metadata}).encode()


def encode_archive(contents):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_responses(files_by_dataset, correction_files):
    """Return the responses of a portal with these files for each bundled dataset, and these in its archive."""
    responses = {}
    for name, entry in ENTRIES.items():
        contents = {f"{index}.root": content for index, content in enumerate(files_by_dataset[name])}
        add_record(responses, entry["record"], contents, is_indexed=True, availability="online")
    add_record(responses, corrections.RECORD_ID, {corrections.ARCHIVE_NAME: encode_archive(correction_files)})
    certified = json.dumps({run: [[1, 8]] for run, _ in RECORDED_LUMINOSITIES}).encode()
    add_record(responses, preparation.CERTIFIED_RECORD_ID, {preparation.CERTIFIED_FILE_NAME: certified})
    lines = ["#run:fill,ls,time,beamstatus,E(GeV),delivered(/fb),recorded(/fb),avgpu,source"]
    lines += [
        f"{run}:5000,{block}:{block},08/14/16 05:14:40,STABLE BEAMS,6500,1.0,{value * 1e-4:.9f},25.0,PXL"
        for (run, block), value in RECORDED_LUMINOSITIES.items()
    ]
    add_record(responses, luminosity.RECORD_ID, {luminosity.TABLE_NAME: "\r\n".join(lines).encode()})
    return responses
