# Build from the root of the checkout: docker build -f examples/csi-lvm/Dockerfile -t csi-lvm:dev .
FROM golang:1.27 AS build
COPY . /src
RUN CGO_ENABLED=0 go build -C /src/examples/csi-lvm -trimpath -ldflags=-s -o /csi-lvm .

# With --host-proc the driver runs the host's own lvm and mkfs, so the image needs nothing else.
FROM scratch
COPY --from=build /csi-lvm /csi-lvm
ENTRYPOINT ["/csi-lvm"]
