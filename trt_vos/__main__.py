from trt_vos.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
