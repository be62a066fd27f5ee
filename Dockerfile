ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv --without-pip /opt/pumice \
    && python -m pip --python /opt/pumice/bin/python install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/pumice /opt/pumice
ENV PATH=/opt/pumice/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["pumice"]
CMD ["--help"]
