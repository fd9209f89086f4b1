package lce;

import org.tensorflow.lite.Delegate;

/** Our kernels, for Interpreter.Options.addDelegate. Close it after its interpreters. */
public final class LceDelegate implements Delegate {
  static {
    System.loadLibrary("lce_jni");
  }

  private long handle;

  public LceDelegate(int threads) {
    handle = create(Integer.toString(threads));
    if (handle == 0) {
      throw new IllegalArgumentException(
          "Cannot start " + threads + " threads. Give a number from 1 to 1024.");
    }
  }

  @Override
  public long getNativeHandle() {
    return handle;
  }

  @Override
  public synchronized void close() {
    destroy(handle);
    handle = 0;
  }

  private static native long create(String threads);

  private static native void destroy(long handle);
}
