# A server for cameras and streams. docs/deploy.md explains it.
#   docker build -t trt-vos .                                    for a GPU, with TensorRT-RTX
#   docker build -t trt-vos --build-arg BACKEND=onnxruntime .    for the CPU
ARG BASE=python:3.11-slim-bookworm

FROM $BASE AS build
ARG BACKEND=tensorrt
ARG BUILD_FLAGS=""
WORKDIR /source
COPY . .
RUN python3 -m venv /tools && /tools/bin/pip install -q -c constraints.txt '.[build,openvino,rtx]'
RUN /tools/bin/pip wheel -q --no-deps --wheel-dir /shipped . && cp constraints.txt /shipped
RUN if [ "$BACKEND" = tensorrt ]; then target=tensorrt-rtx; else target=onnx; fi \
    && /tools/bin/trt-vos build --target $target --device cpu --out /whole $BUILD_FLAGS \
    && /tools/bin/trt-vos pack /whole --backend "$BACKEND" --out /packed

FROM $BASE
ARG BACKEND=tensorrt
ENV APP=/opt/trt-vos
ENV PATH=$APP/venv/bin:$PATH TRT_VOS_CACHE=$APP/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build /shipped $APP/shipped
RUN case "$BACKEND" in tensorrt) extras=server,rtx;; openvino) extras=server,openvino;; \
        *) extras=server;; esac \
    && python3 -m venv "$APP/venv" \
    && "$APP/venv/bin/pip" install -q --no-cache-dir -c "$APP/shipped/constraints.txt" \
        "$(ls "$APP"/shipped/*.whl)[$extras]" \
    && mkdir -m 1777 "$APP/cache"
COPY --from=build /packed $APP/engine
USER 10001
EXPOSE 8000
HEALTHCHECK --start-period=5m CMD trt-vos health
# The health check must know the token, so the server may not make one up.
ENTRYPOINT ["sh", "-c", ": ${TRT_VOS_TOKEN:?pass one with -e TRT_VOS_TOKEN}; exec trt-vos serve --engine \"$APP/engine\" --host 0.0.0.0 \"$@\"", "trt-vos"]
